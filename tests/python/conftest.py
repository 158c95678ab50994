import os

# Tests leave the user's cache alone. Those of the cache turn it on, in a folder of their own.
os.environ["INGOT_CACHE_SIZE"] = "0"

# Tests find no GPU, whatever the machine has, unless they are told to use it. See gpu.py.
if os.environ.get("INGOT_TEST_GPU") != "1":
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
