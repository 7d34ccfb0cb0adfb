"""Sums over workers that are processes of one machine, through shared memory.

gloo sends even these through TCP and two threads of its own, which take their time from the cores that train.
"""

import os
import select
import tempfile
from contextlib import ExitStack
from pathlib import Path

import torch
import torch.distributed as dist

# Differs between any two running Linux kernels. A folder alone proves nothing, because it may be on a network drive.
_BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
# Each worker reads what all the others wrote, so for many workers gloo's ring moves less.
_MOST_WORKERS = 4
# A tensor passes in pieces of this size, which stay in the processor's cache.
_SLOT_BYTES = 2**21
# A worker writes to its slots in turn. It is back at one only after all have announced the next, and so have read it.
_SLOTS = 2
# An announcement is the number of bytes written, as a 64-bit integer.
_ANNOUNCEMENT_BYTES = 8
# PATH_MAX on Linux.
_LONGEST_PATH_BYTES = 4096
# As long as gloo waits.
_TIMEOUT_SECONDS = 30 * 60


class SharedMemory:
    """One worker's view of a file that all have mapped. Each tells the others through pipes what it has written."""

    def __init__(self, folder: Path, rank: int, size: int) -> None:
        self._rank, self._turn = rank, 0
        memory = torch.from_file(str(folder / "slots"), True, _SLOTS * size * _SLOT_BYTES, dtype=torch.uint8)
        self._slots = memory.view(_SLOTS, size, _SLOT_BYTES)
        others = [other for other in range(size) if other != rank]
        # A pipe's reading end can be opened without waiting, and its writing end then waits only for that.
        readers = [os.open(folder / f"{other}-{rank}", os.O_RDONLY | os.O_NONBLOCK) for other in others]
        self._incoming = [os.fdopen(reader, "rb", buffering=0) for reader in readers]
        self._outgoing = [(folder / f"{rank}-{other}").open("wb", buffering=0) for other in others]

    @classmethod
    def join(cls, rank: int, size: int) -> "SharedMemory | None":
        """All workers of the default process group call this together. It is None for all, unless all can share."""
        if size > _MOST_WORKERS:
            return None
        machine = _BOOT_ID.read_text() if _BOOT_ID.exists() else ""
        with ExitStack() as cleanup:
            own_folder = ""
            if rank == 0 and machine:
                own_folder = cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
                _create_files(Path(own_folder), size)
            first_machine, folder = _broadcast_text(machine), Path(_broadcast_text(own_folder))
            can_share = torch.tensor(int(bool(machine) and machine == first_machine and folder.is_dir()))
            dist.all_reduce(can_share, dist.ReduceOp.MIN)
            if not can_share:
                return None
            shared = cls(folder, rank, size)
            # Once all have opened the files, these can be deleted, and no crash leaves them behind.
            dist.barrier()
            return shared

    def all_reduce(self, tensor: torch.Tensor) -> None:
        """Replace a tensor by its sum over the workers. All add in one order, and so get equal bits."""
        summed = tensor.detach().contiguous()
        for piece in summed.view(-1).split(_SLOT_BYTES // tensor.itemsize):
            self._turn = (self._turn + 1) % _SLOTS
            by_worker = self._slots[self._turn].view(piece.dtype)[:, : len(piece)].unbind()
            by_worker[self._rank].copy_(piece)
            self._synchronise(piece.nbytes)
            torch.add(by_worker[0], by_worker[1], out=piece)
            for further in by_worker[2:]:
                piece.add_(further)
        if not tensor.is_contiguous():
            tensor.detach().copy_(summed)

    def _synchronise(self, written_bytes: int) -> None:
        """Announce what this worker has written, and wait until all others have announced the same."""
        announcement = written_bytes.to_bytes(_ANNOUNCEMENT_BYTES)
        for outgoing in self._outgoing:
            outgoing.write(announcement)
        for incoming in self._incoming:
            waiting = select.poll()
            waiting.register(incoming, select.POLLIN)
            if not waiting.poll(1000 * _TIMEOUT_SECONDS):
                raise ConnectionError("Another worker no longer answers.")
            if (answer := incoming.read(_ANNOUNCEMENT_BYTES)) != announcement:
                raise ConnectionError("The workers made different exchanges." if answer else "Another worker ended.")


def _broadcast_text(text: str) -> str:
    """Rank 0's text, sent as bytes because torch's broadcast of objects would unpickle what comes from the network."""
    encoded = torch.tensor(list(os.fsencode(text).ljust(_LONGEST_PATH_BYTES, b"\0")), dtype=torch.uint8)
    dist.broadcast(encoded, src=0)
    return os.fsdecode(encoded.numpy().tobytes().rstrip(b"\0"))


def _create_files(folder: Path, size: int) -> None:
    # Written out, so that a full disk is an error here and no crash later.
    (folder / "slots").write_bytes(bytes(_SLOTS * size * _SLOT_BYTES))
    for sender in range(size):
        for receiver in range(size):
            os.mkfifo(folder / f"{sender}-{receiver}")
