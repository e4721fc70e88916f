"""Runs each submission in a frame of its own, so that those of several threads overlap."""

from collections.abc import Collection, Sequence

from tensmith.hal.drivers.cuda.command_buffer import CudaCommandBuffer
from tensmith.hal.drivers.cuda.frame import Frame
from tensmith.hal.drivers.cuda.submission import Submission
from tensmith.hal.drivers.gpu.queue import GpuQueue
from tensmith.hal.errors import KernelError
from tensmith.hal.queue import BindingTable


class CudaQueue(GpuQueue[CudaCommandBuffer, Frame]):
    _kind = CudaCommandBuffer

    def _run(
        self,
        commands: CudaCommandBuffer,
        table: BindingTable,
        parameters: Sequence[int],
        undefined: Collection[int],
        timed: bool,
    ) -> list[int]:
        submission = Submission(commands, table, parameters, undefined, timed)
        frame = self._frames.take(submission.layout.size + 1)
        dispatches = len(commands.dispatch_ends)
        with frame.context:
            try:
                return submission.run(frame, self._copier, self._pinned)
            except BaseException as error:  # Ctrl-C too, since CUDA cannot cancel work.
                frame.drain()
                if isinstance(error, KernelError):
                    dispatches = error.commands_begun or dispatches
                raise
            finally:
                self._frames.idle.append(frame)
                self._tally.add(submissions=1, dispatches_run=dispatches)
