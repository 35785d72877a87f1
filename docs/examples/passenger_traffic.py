"""Fit China's monthly passenger traffic from 19 other monthly figures, with a 19-10-1 network.

The target is the sum of four of those figures (rail, road, water and air), so this shows fitting,
not forecasting. The table is from the National Bureau of Statistics of China.
"""

import time

import numpy as np
import pandas as pd
from common import parse_arguments

import layerkit as lk
from layerkit import layers, losses

TARGET = "客运量当期值(万人)"

arguments = parse_arguments(__doc__, data="国家统计局月度数据统计.csv", epochs=50_000)
# Five months have no target. They are left out, because any filled-in value would be learned.
table = pd.read_csv(arguments.path, encoding="gbk").select_dtypes("number").dropna(subset=TARGET)
train = table.sample(frac=0.8, random_state=arguments.seed)
held_out = table.drop(train.index)
mean, deviation = train.mean(), train.std()


def standardize(rows):
    scaled = (rows - mean) / deviation
    return scaled.drop(columns=TARGET).to_numpy(), scaled[TARGET].to_numpy()


model = lk.Sequential(
    [
        lk.Input((19,)),
        layers.Dense(10),
        layers.Sigmoid(),
        layers.Dense(1),
        losses.MeanSquaredError(),
    ]
)
model.compile(optimizer=lk.optimizers.SGD(0.1), engine=arguments.engine)

start = time.perf_counter()
history = model.fit(*standardize(train), batch_size=64, epochs=arguments.epochs, shuffle="resample")
print(f"Trained in {time.perf_counter() - start:.2f} s on the {model.engine} engine")
error = np.sqrt(model.evaluate(*standardize(held_out), verbose=0)) * deviation[TARGET]
print(f"Held-out RMSE: {error:.0f} (in 10,000 passengers; the mean is {mean[TARGET]:.0f})")
history.plot(arguments.plot)
