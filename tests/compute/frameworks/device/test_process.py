"""What the import does to a whole process. Each program runs in its own, since a mistake here aborts."""

import os
import subprocess
import sys
import textwrap
from importlib.util import find_spec

import pytest

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
without_cuda = pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA stays the accelerator")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a PyTorch with a GPU of its own")


def run(program, device=""):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(program)],
        env=os.environ | {"ANYGFX_DEVICE": str(device), "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done


def test_failures_in_backward_are_raised_and_the_exit_is_clean(gpu):
    program = """
        import signal, torch, anygfx.torch

        x = torch.ones(3).to("anygfx").requires_grad_()
        y = x.view(3)
        y.register_hook(lambda gradient: {}["from the hook"])
        try:
            torch.autograd.grad(y.cpu().sum(), x)
        except KeyError as error:
            print(error)

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for delay in range(1, 200):
            try:
                signal.setitimer(signal.ITIMER_REAL, delay * 7e-6)
                for _ in range(100):
                    torch.autograd.grad(x.view(3).view(3).cpu().sum(), x)
            except KeyboardInterrupt:
                pass
            signal.setitimer(signal.ITIMER_REAL, 0)
        print(torch.autograd.grad(x.cpu().sum(), x)[0].tolist())
    """
    assert run(program, gpu).stdout.splitlines() == ["'from the hook'", "[1.0, 1.0, 1.0]"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="with CUDA, PyTorch forbids backward after a fork")
def test_a_cpu_program_is_unchanged_and_opens_no_gpu():
    program = """
        import os, pickle, sys, torch, anygfx.torch
        assert "torch._dynamo" not in sys.modules

        model = torch.nn.Linear(2, 2)
        with torch.profiler.profile(), torch.autocast("cpu"):
            model(torch.randn(2)).sum().backward()
        torch.optim.AdamW(model.parameters()).step()
        list(torch.utils.data.DataLoader(range(4), shuffle=True))
        if not os.fork():
            model(torch.randn(2)).sum().backward()
            os._exit(0)
        assert os.wait()[1] == 0
        assert pickle.loads(pickle.dumps(torch.from_dlpack)) is torch.from_dlpack
        assert not torch.anygfx.is_initialized()

        if not torch.anygfx.is_available():
            assert torch.accelerator.current_accelerator() is None
            assert torch.get_device_module() is torch.cpu
            try:
                torch.ones(1).to("anygfx")
            except RuntimeError as error:
                assert "anygfx doctor" in str(error) and "ANYGFX_DEVICE=virtual:" in str(error)
            else:
                raise AssertionError("a GPU was emulated unasked")
    """
    run(program)


@linux_only
@without_cuda
def test_a_process_group_on_the_cpu_needs_no_backend_named(gpu):
    program = """
        import torch, anygfx.torch

        torch.distributed.init_process_group(store=torch.distributed.HashStore(), rank=0, world_size=1)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
        model(torch.ones(2)).backward()
        torch.distributed.barrier()
        assert model.module.weight.grad.tolist() == [[1, 1]]
        assert not torch.anygfx.is_initialized()
        torch.distributed.destroy_process_group()
    """
    run(program, gpu)


@without_cuda
@pytest.mark.skipif(not all(map(find_spec, ("transformers", "accelerate"))), reason="needs a Trainer")
def test_the_trainer_sends_batches_where_accelerate_puts_the_model(gpu, tmp_path):
    program = f"""
        import anygfx.torch
        from accelerate import PartialState
        from transformers import TrainingArguments

        assert TrainingArguments("{tmp_path}").device == PartialState().device
        assert TrainingArguments("{tmp_path}", use_cpu=True).device.type == "cpu"
    """
    run(program, gpu)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        ("del torch._C._acc", "lacks torch._C._acc"),
        ("torch.utils.rename_privateuse1_backend('other')", "'other' took it"),
    ],
)
def test_convert_works_where_the_device_is_refused(spoil, reason):
    program = f"""
        import torch
        {spoil}
        import anygfx.torch
        print(anygfx.torch.report(anygfx.torch.convert(torch.nn.Linear(2, 2))))
    """
    done = run(program)
    assert "Layers on anygfx: 1" in done.stdout
    assert reason in done.stderr


# The import takes this PyTorch for one with a GPU of its own. Only a CUDA build names an accelerator.
AS_IF_WITH_CUDA = """
        import torch
        from anygfx.compute.frameworks.torch.device import slot

        slot.native_accelerator = lambda: "cuda"
        native = torch.accelerator.current_accelerator()
"""


@linux_only
def test_the_native_accelerator_keeps_its_slot_and_the_device_trains(gpu):
    program = """
        import anygfx.torch

        x = torch.ones(3).to("anygfx").requires_grad_()
        (x.view(3).cpu().sum() + x.cpu().sum()).backward()
        assert x.grad.is_anygfx and x.grad.to("cpu", non_blocking=True).tolist() == [2, 2, 2]
        assert torch.accelerator.current_accelerator() == native
        assert native is None or torch.device(0).type == native.type
    """
    assert "Warning" not in run(AS_IF_WITH_CUDA + program, gpu).stderr


@pytest.mark.parametrize(
    "spoil",
    [
        "slot._IS_ACCELERATOR = 'no_such_function'",
        "slot.linkage_entries = lambda *names: [slot.ctypes.c_size_t()]",  # which PyTorch does not consult
    ],
)
def test_where_the_slot_cannot_be_reserved_the_device_waits_for_use(gpu, spoil):
    program = f"""
        {spoil}
        import anygfx.torch

        assert torch.accelerator.current_accelerator() == native and not hasattr(torch, "anygfx")
        anygfx.torch.use(anygfx.device())
        x = torch.ones(3).to("anygfx").requires_grad_()
        assert torch.autograd.grad(x.cpu().sum(), x)[0].is_anygfx
        assert torch.accelerator.current_accelerator().type == "anygfx"
    """
    assert "which 'cuda' keeps" in run(AS_IF_WITH_CUDA + program, gpu).stderr


@linux_only
@needs_cuda
def test_cuda_is_unchanged_before_and_after_the_device_is_used(real_gpu, tmp_path):
    program = f"""
        import torch, anygfx.torch
        from torch.utils.checkpoint import checkpoint

        torch.distributed.init_process_group("gloo", "file://{tmp_path}/store", rank=0, world_size=1)

        def train(wrap):
            model = torch.nn.Linear(8, 8).to(0)
            optimizer, forward = torch.optim.AdamW(model.parameters()), wrap(model)
            for x in torch.utils.data.DataLoader(torch.ones(8, 8), 4, pin_memory=True, num_workers=1):
                assert x.is_pinned()
                with torch.autocast("cuda"):
                    y = forward(x.to(0, non_blocking=True))
                assert y.is_cuda and y.dtype == torch.float16
                y.sum().backward()
                assert model.bias.grad.to("cpu", non_blocking=True).is_pinned()
                assert model.bias.grad.tolist() == [4] * 8
                optimizer.step()
                optimizer.zero_grad()

        def check_cuda():
            assert torch.device(0).type == torch.accelerator.current_accelerator().type == "cuda"
            assert torch.empty(1, device=0).is_cuda and torch.empty(1, pin_memory=True).is_pinned()
            with torch.Stream() as side:
                assert torch.cuda.current_stream().stream_id == side.stream_id != 0
                event = torch.Event()
                event.record()
                event.synchronize()
            train(lambda model: model)
            train(lambda model: lambda x: checkpoint(model, x, use_reentrant=False))
            train(lambda model: torch.compile(model, backend="aot_eager"))
            train(lambda model: torch.nn.parallel.DistributedDataParallel(model, device_ids=[0]))

        check_cuda()
        assert not torch.anygfx.is_initialized()
        x = torch.ones(3, device="cuda").to("anygfx").requires_grad_()
        assert torch.autograd.grad(x.cpu().sum(), x)[0].is_anygfx
        check_cuda()
        torch.distributed.destroy_process_group()
    """
    assert "AnygfxWarning" not in run(program, real_gpu).stderr


@linux_only
@needs_cuda
def test_one_backward_pass_spans_cuda_and_the_device(real_gpu):
    program = """
        import torch, anygfx.torch

        for first, second in (("cuda", "anygfx"), ("anygfx", "cuda")):
            x = torch.arange(3.0).to(first).requires_grad_()
            y = (x * x).to(second)
            (y * y + y).sum().backward()
            assert x.grad.device.type == first and x.grad.tolist() == [0, 6, 36]
    """
    run(program, real_gpu)
