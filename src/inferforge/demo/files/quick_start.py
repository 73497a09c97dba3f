"""Has SGLang fork its scheduler and detokenizer, where a Point of the demo's environment sets DEMO_QUICK_START.

It spawns them for CUDA's sake, and each then imports PyTorch and SGLang again, which is most of a launch on a CPU.
It also tries the demo's architecture first, and so imports the others only if they are needed.
"""

import gc
import multiprocessing
import os

gc.set_threshold(100_000)  # imports make many objects, and little garbage
os.environ.setdefault("SGLANG_EXTERNAL_MODEL_PACKAGE", "quick_models")
multiprocessing.set_start_method("fork")
multiprocessing.set_start_method = lambda method, force=False: None
