"""NTU RGB+D's text files of skeletons."""

import numpy as np

# Longer recordings are cut.
MAX_FRAMES = 288
# An action has at most two performers.
BODIES = 2
# What the Kinect v2 sensor tracks.
JOINTS = 25


def frames_in(name: str, content: bytes) -> int:
    """How many frames hold a body."""
    return len({frame for track in _tracks(name, content).values() for frame in track})


def decode_skeleton(name: str, content: bytes, frames: int) -> np.ndarray:
    """The joints' positions by frame, body, joint and axis, and zero where there is no body."""
    tracks = [(list(track), _positions(name, list(track.values()))) for track in _tracks(name, content).values()]
    # The sensor also takes furniture for people. The two that move most are the performers.
    tracks.sort(key=lambda track: -_movement(track[1]))
    occupied = sorted({frame for own, _ in tracks[:BODIES] for frame in own})
    bodies = np.zeros((max(frames, len(occupied)), BODIES, JOINTS, 3), np.float32)
    for body, (own, positions) in enumerate(tracks[:BODIES]):
        bodies[np.searchsorted(occupied, own), body] = positions
    return bodies[:frames]


def _movement(positions: np.ndarray) -> float:
    return np.abs(np.diff(positions, axis=0)).sum()


def _tracks(name: str, content: bytes) -> dict[bytes, dict[int, list[bytes]]]:
    """Each body's lines of joints, by frame."""
    lines = (line for line in content.splitlines() if line.strip())
    tracks: dict[bytes, dict[int, list[bytes]]] = {}
    try:
        for frame in range(int(next(lines))):
            for _ in range(int(next(lines))):
                body = next(lines).split()[0]
                tracks.setdefault(body, {})[frame] = [next(lines) for _ in range(int(next(lines)))]
    except (StopIteration, ValueError):
        raise ValueError(f"{name} is not a whole skeleton file") from None
    return tracks


def _positions(name: str, frames: list[list[bytes]]) -> np.ndarray:
    try:
        values = np.array([[joint.split(None, 3)[:3] for joint in joints] for joints in frames], np.float32)
        return np.nan_to_num(values.reshape(len(frames), JOINTS, 3))
    except ValueError:
        raise ValueError(f"{name} does not give x, y and z for {JOINTS} joints") from None
