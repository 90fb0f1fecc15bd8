import time

VERSION = "0.1.0"

# When this process began to load our code, less a tick of the clock that files are dated by.
LOADED_AT = time.time_ns() - 20_000_000
