"""Loads custom_op.cu's library late, and calls it. With --bug, the launch has too few threads.

nvcc -shared -Xcompiler -fPIC -arch=native custom_op.cu -o custom_op.so
python custom_op.py ./custom_op.so
"""

import ctypes
import sys

N = 1000
x, y = (ctypes.c_float * N)(*range(N)), (ctypes.c_float * N)()
library = ctypes.CDLL(sys.argv[1])
library.run_add_one(x, y, N, N // 2 if "--bug" in sys.argv else N)  # finds: partly-written
print("the last value is", y[-1])
