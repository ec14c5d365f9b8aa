"""What PyTorch does between two launches must not be taken for the first one's work, nor hide that."""

import threading
import warnings

import torch

import gpudbg

ones, nan = torch.ones(4099, device="cuda"), torch.full((4099,), torch.nan)
nan_on_gpu, pinned, side = nan.cuda(), nan.pin_memory(), torch.cuda.Stream()


def copy(y):
    for source in (nan, nan_on_gpu, pinned):
        y.copy_(ones).mul_(2).copy_(source, non_blocking=True)
    y.copy_(ones)


def free(y):
    y.copy_(ones), torch.ones(3 << 20, device="cuda").mul_(2)
    torch.cuda.empty_cache()


def change_stream(y):
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        y.fill_(1)
    torch.cuda.current_stream().wait_stream(side)


def capture(y):
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        y.fill_(1)


def copy_in_a_thread(y):
    (thread := threading.Thread(target=copy, args=(y,))).start()
    thread.join()


def launch_more(y):
    for _ in range(20):
        y.fill_(1)


def found(divisor, between):
    top, y = ones * divisor, ones.clone()
    try:
        with gpudbg.watch():
            launch_more(ones)
            between(torch.div(top, top, out=y))
            launch_more(ones)
    except gpudbg.NonFiniteError as error:
        return str(error)
    finally:
        torch.cuda.synchronize()
    return ""


warnings.simplefilter("error", RuntimeWarning)
for each in (copy, free, change_stream, capture, copy_in_a_thread, launch_more):
    assert not (text := found(1, each)), (each, text)
for each in (copy, free, change_stream, launch_more):
    assert (text := found(0, each)).startswith("launch 20,"), (each, text)
