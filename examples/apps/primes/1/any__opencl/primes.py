#!/usr/bin/env python3
"""Prints how many primes there are in one block of numbers, by OpenCL: primes.py BLOCK.

A task gets a plain PATH and none of your packages, so this calls the node's OpenCL loader itself.
"""

import ctypes
import os
import sys
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path

BLOCK = 200_000

# From CL/cl.h.
PLATFORM_NAME, DEVICE_NAME, ALL_DEVICES, WRITE_ONLY = 0x0902, 0x102B, 0xFFFFFFFF, 2


def loader():
    """The system's, or the one beside the drivers that the agent found, as conda installs it."""
    drivers = Path(os.environ.get("OCL_ICD_VENDORS", "/"))
    for path in ("libOpenCL.so.1", *(up / "lib/libOpenCL.so.1" for up in drivers.parents)):
        try:
            return ctypes.CDLL(str(path))
        except OSError:
            continue
    sys.exit("this node has no OpenCL loader: install ocl-icd-libopencl1")


def call(name, *arguments):
    if status := getattr(cl, name)(*arguments):
        sys.exit(f"{name} failed with status {status}")


def create(name, *arguments):
    function, status = getattr(cl, name), c_int()
    function.restype = c_void_p
    made = function(*arguments, byref(status))
    if status.value:
        sys.exit(f"{name} failed with status {status.value}")
    return c_void_p(made)


def listed(name, *arguments):
    handles, count = (c_void_p * 64)(), c_uint()
    getattr(cl, name)(*arguments, 64, handles, byref(count))  # it fails where there are none
    return [c_void_p(handle) for handle in handles[: count.value]]


def text(name, handle, what):
    buffer = ctypes.create_string_buffer(1024)
    call(name, handle, what, c_size_t(len(buffer)), buffer, None)
    return buffer.value.decode()


def own_device():
    """The agent names it as PLATFORM:DEVICE, where DEVICE is a number or a part of a name."""
    platform_name, _, wanted = os.environ.get("PYOPENCL_CTX", ":0").partition(":")
    for platform in listed("clGetPlatformIDs"):
        if platform_name in text("clGetPlatformInfo", platform, PLATFORM_NAME):
            for at, device in enumerate(listed("clGetDeviceIDs", platform, c_uint64(ALL_DEVICES))):
                name = text("clGetDeviceInfo", device, DEVICE_NAME)
                if wanted == str(at) if wanted.isdecimal() else wanted in name:
                    print(f"On {name}.", file=sys.stderr)
                    return device
    sys.exit("this task sees no OpenCL device")


def count_primes(first):
    device = own_device()
    source = c_char_p(Path(__file__).with_suffix(".cl").read_bytes())
    context = create("clCreateContext", None, 1, byref(device), None, None)
    queue = create("clCreateCommandQueue", context, device, c_uint64(0))
    program = create("clCreateProgramWithSource", context, 1, byref(source), None)
    call("clBuildProgram", program, 1, byref(device), None, None, None)
    kernel = create("clCreateKernel", program, b"mark_primes")

    size, marks = c_size_t(BLOCK), ctypes.create_string_buffer(BLOCK)
    buffer = create("clCreateBuffer", context, c_uint64(WRITE_ONLY), size, None)
    for at, value in enumerate((c_uint64(first), buffer)):
        call("clSetKernelArg", kernel, at, c_size_t(ctypes.sizeof(value)), byref(value))
    call("clEnqueueNDRangeKernel", queue, kernel, 1, None, byref(size), None, 0, None, None)
    call("clEnqueueReadBuffer", queue, buffer, 1, c_size_t(0), size, marks, 0, None, None)
    return sum(marks.raw)


if __name__ == "__main__":
    if not os.access(os.environ.get("HOME", ""), os.W_OK):  # pocl must write what it compiles
        os.environ.setdefault("POCL_CACHE_DIR", os.path.abspath("kernels"))
    cl = loader()
    print(count_primes(int(sys.argv[1]) * BLOCK))
