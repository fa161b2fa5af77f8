"""What the import does to a whole process. Each program runs in its own, since a mistake here aborts."""

import os
import subprocess
import sys
import textwrap

import pytest

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.slow


def run(program, device=""):
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(program)],
        env=os.environ | {"ANYGFX_DEVICE": str(device)},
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
        import os, sys, torch, anygfx.torch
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
        assert not torch.anygfx.is_initialized()

        if not torch.anygfx.is_available():
            assert torch.accelerator.current_accelerator() is None
            try:
                torch.ones(1).to("anygfx")
            except RuntimeError as error:
                assert "anygfx doctor" in str(error) and "ANYGFX_DEVICE=virtual:" in str(error)
            else:
                raise AssertionError("a GPU was emulated unasked")
    """
    run(program)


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


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows where libc10 lies")
def test_the_accelerator_slot_can_be_lent():
    program = """
        import torch
        from anygfx.compute.frameworks.torch.device import libc10, slot

        native = torch.accelerator.current_accelerator()
        shared = slot.take_and_share("cuda", libc10.find_libc10())
        with shared.lent():
            with shared.lent():
                pass
            assert torch._C._accelerator_getAccelerator() == native
        assert torch._C._accelerator_getAccelerator() == torch.device("anygfx")
    """
    run(program)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a PyTorch that can use a GPU of its own")
def test_cuda_trains_beside_the_device(real_gpu):
    program = """
        import torch, anygfx.torch

        def train_on_cuda(wrap):
            model = torch.nn.Linear(8, 8).cuda()
            optimizer, forward = torch.optim.AdamW(model.parameters()), wrap(model)
            for x in torch.utils.data.DataLoader(torch.ones(8, 8), 4, pin_memory=True, num_workers=1):
                assert x.is_pinned()
                with torch.autocast("cuda"):
                    forward(x.cuda(non_blocking=True)).sum().backward()
                assert model.bias.grad.to("cpu", non_blocking=True).is_pinned()
                assert model.bias.grad.tolist() == [4] * 8
                optimizer.step()
                optimizer.zero_grad()

        assert torch.accelerator.current_accelerator().type == "cuda"
        train_on_cuda(lambda model: model)
        train_on_cuda(lambda model: torch.compile(model, backend="aot_eager"))
        assert not torch.anygfx.is_initialized()

        x = torch.ones(3, device="cuda").to("anygfx").requires_grad_()
        assert torch.autograd.grad(x.cpu().sum(), x)[0].is_anygfx
        assert torch.accelerator.current_accelerator().type == "anygfx"
        train_on_cuda(lambda model: model)
    """
    assert "Warning" not in run(program, real_gpu).stderr
