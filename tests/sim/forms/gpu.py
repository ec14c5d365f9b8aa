"""Runs forms on a GPU. One that faults or hangs takes its process with it, so the rest go on in a new one."""

import ctypes
import multiprocessing
import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gpudbg.progress import Progress
from gpudbg.targets.gpu_lock import gpu_lock

START_SECONDS, FORM_SECONDS = 30, 4
_MAX_DYNAMIC_SHARED = 8
"""The number of that attribute of a function."""


def assemble(form):
    """The form's cubin for Hopper, or ptxas's complaint."""
    text = form.ptx
    if form.cluster:
        demand = ".reqnctapercluster {}, {}, {}".format(*form.cluster)
        text = re.sub(r"\.entry form\([^)]*\)", rf"\g<0> {demand}", text)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "form.ptx").write_text(text)
        command = ["ptxas", "-arch=sm_90a", "form.ptx", "-o", "form.cubin"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=120)
        return done.stderr or "ptxas failed" if done.returncode else Path(folder, "form.cubin").read_bytes()


def run_forms(forms):
    """The GPU's name, and for each form its output as bytes or a string that says why there is none."""
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(assemble, forms))
    # A debugger that has stopped the GPU would make a form seem to hang.
    with gpu_lock(Progress()):
        return _run_assembled(forms, results)


def _run_assembled(forms, results):
    pending = [number for number, cubin in enumerate(results) if isinstance(cubin, bytes)]
    context, device = multiprocessing.get_context("spawn"), ""
    while pending:
        ours, theirs = context.Pipe()
        worker = context.Process(target=_serve, args=(theirs,))
        worker.start()
        theirs.close()
        try:
            if not ours.poll(START_SECONDS):
                raise RuntimeError("the GPU did not start")
            device = ours.recv()
            while pending:
                number = pending.pop(0)
                form = forms[number]
                launch = (*form.grid, *form.block, form.dynamic_shared)
                ours.send((results[number], form.input.tobytes(), form.output_size, launch))
                results[number] = ours.recv() if ours.poll(FORM_SECONDS) else "it did not end"
                if isinstance(results[number], str):
                    break
        finally:
            worker.kill()
            worker.join()
    return device, results


def _serve(pipe):
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name, *arguments):
        if status := getattr(driver, name)(*arguments):
            raise RuntimeError(f"{name} gave error {status}")

    context, name = ctypes.c_void_p(), ctypes.create_string_buffer(100)
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuDeviceGetName", name, len(name), 0)
    pipe.send(name.value.decode())
    while True:
        try:
            pipe.send(_launch(call, *pipe.recv()))
        except RuntimeError as error:
            pipe.send(str(error))


def _launch(call, cubin, data, output_size, launch):
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    call("cuModuleLoadData", ctypes.byref(module), cubin)
    call("cuModuleGetFunction", ctypes.byref(function), module, b"form")
    call("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED, launch[-1])
    buffers, null = [ctypes.c_uint64(), ctypes.c_uint64()], ctypes.c_uint64()
    for buffer, content in zip(buffers, (data or b"\0", bytes(output_size)), strict=True):
        call("cuMemAlloc_v2", ctypes.byref(buffer), ctypes.c_size_t(len(content)))
        call("cuMemcpyHtoD_v2", buffer, content, ctypes.c_size_t(len(content)))
    arguments = (ctypes.c_void_p * 4)(*map(ctypes.addressof, (*buffers, null, null)))
    call("cuLaunchKernel", function, *launch, None, arguments, None)
    call("cuCtxSynchronize")
    output = ctypes.create_string_buffer(output_size)
    call("cuMemcpyDtoH_v2", output, buffers[1], ctypes.c_size_t(output_size))
    for buffer in buffers:
        call("cuMemFree_v2", buffer)
    call("cuModuleUnload", module)
    return output.raw
