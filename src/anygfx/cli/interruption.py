"""Ctrl-C and its kin: the command unwinds, and the process then ends by that signal, after one line.

Typer's handling of KeyboardInterrupt isn't enough: a finalizer swallows the exception, an import turns it
into another error, and it reaches neither threads nor children.
"""

from __future__ import annotations

import _thread
import os
import signal
import sys
import time
from collections.abc import Callable

_GRACE_SECONDS = 5  # for unwinding; whatever that hasn't finished is safe against a kill
_TICK_SECONDS = 0.02
_RESTORE_TERMINAL = "\r\x1b[K\x1b[?25h"  # clears a progress bar's line, and shows the cursor


class Interruption:
    def __init__(self) -> None:
        self.signal_number: int | None = None
        self.has_work = True  # false once nothing is left to unwind
        # These are set later, so that no import comes before the handlers.
        self.stop_children: Callable[[], None] = lambda: None
        self.remove_temporaries: Callable[[], None] = lambda: None
        self._was_swallowed = False
        self._ending = _thread.allocate_lock()
        self._report_unraisable, sys.unraisablehook = sys.unraisablehook, self._on_unraisable
        for name in ("SIGINT", "SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, _frame: object) -> None:
        if self.signal_number is None:
            self.signal_number = number
            if not self.has_work:
                self.end()
            _thread.start_new_thread(self._enforce_deadline, (number,))
        elif not (self._was_swallowed and self.has_work):
            return  # an impatient second Ctrl-C would break off the tidying
        self._was_swallowed = False
        raise KeyboardInterrupt

    def _on_unraisable(self, event: sys.UnraisableHookArgs) -> None:
        if event.exc_type is KeyboardInterrupt:
            self._was_swallowed = True
        elif self.signal_number is None:
            self._report_unraisable(event)

    def _enforce_deadline(self, number: int) -> None:
        """Unwinding waits for threads, which wait for compilers, so this kills the compilers."""
        deadline = time.monotonic() + _GRACE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(_TICK_SECONDS)
            if not self._was_swallowed:
                self.stop_children()
            elif os.name == "posix":
                os.kill(os.getpid(), number)  # a real signal also interrupts a wait
            else:
                _thread.interrupt_main()
        self.end()

    def end(self) -> None:
        """Dying by the signal, and not with a status, also stops a shell's loop."""
        number = self.signal_number or signal.SIGINT
        self._ending.acquire()
        try:
            self.stop_children()
            self.remove_temporaries()
            said = "interrupted" if number == signal.SIGINT else f"stopped by {signal.Signals(number).name}"
            os.write(2, f"{_RESTORE_TERMINAL if os.isatty(2) else ''}anygfx: {said}\n".encode())
            if os.name == "posix":
                signal.signal(number, signal.SIG_DFL)  # only the main thread may; another exits below
                signal.raise_signal(number)
        finally:
            os._exit(128 + number)
