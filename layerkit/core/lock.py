"""`LAYER_LOCK`."""

import os
import threading

# Layers cache on themselves and may be shared between models, so one thread at a time calls them.
LAYER_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=LAYER_LOCK.acquire,
        after_in_parent=LAYER_LOCK.release,
        after_in_child=LAYER_LOCK.release,
    )
