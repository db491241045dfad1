"""Continuous batching: decodes many inputs without making any of them wait for the longest.

A request is the search of one input. Requests run in a pool of slots, and a slot is refilled when its request finishes.
A request that outgrows its slot's cache migrates to the next pool, which has fewer slots and a longer cache.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import jax
import numpy as np

from radt5_jax.decoding import slots
from radt5_jax.decoding.batches import PackedBatch
from radt5_jax.decoding.decoder import DecodingModel
from radt5_jax.decoding.search import SearchConfig
from radt5_jax.decoding.slots import PoolShape
from radt5_jax.decoding.step import SlotState

ResultCallback = Callable[[int, np.ndarray, np.ndarray], None]  # Receives a request's id, tokens and scores.

_FREE_SLOT = -1
_MAX_SLOTS_TO_DRAIN_IN_PLACE = 8


@dataclass
class DecodeScheduler:
    """Assigns requests to the slots of one pool, runs them, and passes the long ones to `next_scheduler`."""

    decoding_model: DecodingModel
    search_config: SearchConfig
    shape: PoolShape
    next_scheduler: "DecodeScheduler | None"
    on_finished: ResultCallback
    state: SlotState | None = None  # Created on first use, so that an unused pool compiles nothing.
    request_ids: np.ndarray = field(init=False)  # The request in each slot, or _FREE_SLOT.

    def __post_init__(self) -> None:
        self.request_ids = np.full(self.shape.slot_count, _FREE_SLOT)

    def submit_batch(self, batch: PackedBatch, seeds: np.ndarray) -> None:
        """Encodes `batch` and starts the requests of its sources. `seeds` is indexed by request id."""
        encoded_batch = slots.encode_batch(self.decoding_model, batch.tokens, batch.segments)
        for slot_indices, request_indices in self.allocate_slots(batch.source_indices):
            row_indices = batch.row_indices[request_indices]
            segment_ids = batch.segment_indices[request_indices] + 1
            self.state = slots.start_searches(
                self.decoding_model,
                self.state,
                slot_indices,
                encoded_batch,
                row_indices,
                source_masks=batch.segments[row_indices] == segment_ids[:, None],
                seeds=seeds[batch.source_indices[request_indices]],
                search_config=self.search_config,
            )

    def allocate_slots(self, request_ids: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Assigns a slot to each of `request_ids`, and decodes whenever no slot is free.

        Yields groups of (slot indices, indices into `request_ids`), which the caller must write to `state` before it
        continues. Out-of-range slot indices pad all groups to one size, so that they share a compiled program.
        """
        if self.state is None:
            self.state = slots.create_slots(self.decoding_model, self.shape, self.search_config)
        group_size = max(1, self.shape.slot_count // 8)
        allocated_count = 0
        while allocated_count < len(request_ids):
            if not (self.request_ids == _FREE_SLOT).any():
                self._run_searches(max_active_count=self.shape.slot_count - group_size)
            remaining_count = len(request_ids) - allocated_count
            slot_indices = np.flatnonzero(self.request_ids == _FREE_SLOT)[: min(group_size, remaining_count)]
            request_indices = allocated_count + np.arange(len(slot_indices))
            self.request_ids[slot_indices] = request_ids[request_indices]
            padding = (0, group_size - len(slot_indices))
            yield np.pad(slot_indices, padding, constant_values=self.shape.slot_count), np.pad(request_indices, padding)
            allocated_count += len(slot_indices)

    def drain_requests(self) -> None:
        """Runs all requests in this pool and the following pools to completion, and releases their device state."""
        next_scheduler = self.next_scheduler
        while (occupied_slots := np.flatnonzero(self.request_ids != _FREE_SLOT)).size:
            # The last few requests run faster in a smaller pool.
            is_worth_compiling = self.shape.slot_count > _MAX_SLOTS_TO_DRAIN_IN_PLACE
            if next_scheduler is not None and (next_scheduler.state is not None or is_worth_compiling):
                max_migration_count = next_scheduler.shape.slot_count
            else:
                max_migration_count = 0
            if len(occupied_slots) <= max_migration_count:
                self._migrate_requests(occupied_slots)
            else:
                self._run_searches(max_active_count=max_migration_count)
        self.state = None
        if next_scheduler is not None:
            next_scheduler.drain_requests()

    def _run_searches(self, max_active_count: int) -> None:
        """Decodes until at most `max_active_count` requests are active, and frees the slots of the others."""
        is_occupied = self.request_ids != _FREE_SLOT
        self.state, slot_status = slots.run_searches(
            self.decoding_model, self.state, is_occupied, max_active_count, self.shape.row_count, self.search_config
        )
        slot_status = jax.device_get(slot_status)
        for slot in np.flatnonzero(is_occupied & ~slot_status.is_unfinished):
            self.on_finished(
                self.request_ids[slot], slot_status.finished_tokens[slot], slot_status.finished_scores[slot]
            )
            self.request_ids[slot] = _FREE_SLOT
        self._migrate_requests(np.flatnonzero(slot_status.is_unfinished & ~slot_status.is_active))

    def _migrate_requests(self, slot_indices: np.ndarray) -> None:
        """Moves the requests in `slot_indices` to the next pool."""
        destination = self.next_scheduler
        if destination is None or len(slot_indices) == 0:
            return
        for destination_slots, request_indices in destination.allocate_slots(self.request_ids[slot_indices]):
            destination.state = slots.migrate_searches(
                self.decoding_model, destination.state, destination_slots, self.state, slot_indices[request_indices]
            )
        self.request_ids[slot_indices] = _FREE_SLOT
