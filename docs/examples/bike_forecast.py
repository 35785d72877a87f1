"""An LSTM forecasts a day's bicycle hires from the two weeks before, beside "as yesterday"."""

import csv
from pathlib import Path

import numpy as np
from common import parse_arguments

import layerkit as lk

PAST, TESTED = 14, 120

arguments = parse_arguments(__doc__, data="bike_sharing_day.csv", epochs=200)
with Path(arguments.path).open(encoding="utf-8") as file:
    hires = np.array([float(row["cnt"]) for row in csv.DictReader(file)])
windows = np.lib.stride_tricks.sliding_window_view(hires, PAST + 1)
# Hires grow from year to year, so each window is measured against its own past.
level = windows[:, :-1].mean(axis=1, keepdims=True)
x, y = windows[:, :-1, None] / level[:, :, None] - 1, windows[:, -1:] / level - 1

model = lk.Sequential([lk.Input((PAST, 1)), lk.layers.LSTM(16), lk.layers.Dense(1)])
model.compile(lk.optimizers.Adam(0.005), "mse", engine=arguments.engine)
stop = lk.callbacks.EarlyStopping(patience=10, restore_best_weights=True)
history = model.fit(
    x[:-TESTED], y[:-TESTED], 32, arguments.epochs, 0, callbacks=[stop], validation_split=0.2
)
forecasts = {"LSTM": ((model.predict(x) + 1) * level)[:, 0], "As yesterday": windows[:, -2]}
for name, forecast in forecasts.items():
    print(f"{name}, RMSE: {np.sqrt(np.mean((forecast - windows[:, -1])[-TESTED:] ** 2)):.0f}")
history.plot(arguments.plot)
