"""Writes scalars for TensorBoard.

It avoids `SummaryWriter`, whose background thread and exit hook print tracebacks when the disk is full.
"""

import time
from collections.abc import Mapping

from etils import epath
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar


def open_event_writer(directory: epath.Path, first_step: int) -> EventsWriter:
    """Returns a writer for a new event file in `directory`. TensorBoard drops older events from `first_step` on."""
    directory.mkdir(parents=True, exist_ok=True)
    writer = EventsWriter(f"{directory}/events")
    writer.write_event(Event(step=first_step, session_log=SessionLog(status=SessionLog.START)))
    return writer


def write_scalars(writer: EventsWriter, group: str, scalars: Mapping[str, float], step: int) -> None:
    """Writes each of `scalars` at `step`, under the tag `group/name`."""
    for name, value in scalars.items():
        writer.write_event(Event(wall_time=time.time(), step=step, summary=scalar(f"{group}/{name}", value)))
