import os

# Tests leave the user's cache alone. Those of the cache turn it on, in a folder of their own.
os.environ["INGOT_CACHE_SIZE"] = "0"
