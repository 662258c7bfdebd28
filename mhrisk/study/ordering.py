"""Puts records in the one order that signals are computed in, with each record once."""

import numpy as np

from mhrisk.arrays import DAY, Flags, Integers, person_day_key
from mhrisk.compiled import compiled
from mhrisk.study.stream_rules import CATEGORY, VALUE, Records


def take(records: Records, rows: Integers | Flags) -> Records:
    return {name: values[rows] for name, values in records.items()}


def in_order_once(records: Records) -> Records:
    """Sorted by person, local date, instant and values, so no sum depends on the order of the user's rows."""
    instant = np.require(records["instant"], np.int64, ("C", "W"))
    order, is_sorted = _by_person_and_instant(records["person"].astype(np.int64), instant)
    records = records if is_sorted else take(records, _distinct_rows(records, order))
    day = records["local"] // DAY
    key = person_day_key(records["person"], day)
    records = records | {"day": day, "key": key}
    # A traveller's dates can run backwards while their instants run on.
    return take(records, np.argsort(key, kind="stable")) if (key[1:] < key[:-1]).any() else records


@compiled
def _by_person_and_instant(person: Integers, instant: Integers) -> tuple[Integers, bool]:
    """The order, and whether the rows are in it already with no ties. Each person's few rows sort within the cache."""
    if not len(person):
        return np.empty(0, dtype=np.int64), True
    lowest = person.min()
    stops = np.zeros(person.max() - lowest + 2, dtype=np.int64)
    for row in range(len(person)):
        stops[person[row] - lowest + 1] += 1
    stops = np.cumsum(stops)
    order, is_sorted = np.empty(len(person), dtype=np.int64), True
    for row in range(len(person)):
        place = stops[person[row] - lowest]
        order[place], stops[person[row] - lowest], is_sorted = row, place + 1, is_sorted and place == row
    start = 0
    for stop in stops[:-1]:
        for place in range(start + 1, stop):
            if instant[order[place]] <= instant[order[place - 1]]:
                own = order[start:stop].copy()
                order[start:stop], is_sorted = own[np.argsort(instant[own], kind="mergesort")], False
                break
        start = stop
    return order, is_sorted


def _distinct_rows(records: Records, order: Integers) -> Integers:
    person, instant = records["person"][order], records["instant"][order]
    same_moment = (person[1:] == person[:-1]) & (instant[1:] == instant[:-1])
    tied = np.flatnonzero(np.append(same_moment, False) | np.append(False, same_moment))
    if not len(tied):
        return order
    rows = order[tied]
    # Compared as bits, NaN equals NaN.
    facts = [person[tied], instant[tied]]
    facts += [values[rows].view(np.int64) for name, values in records.items() if name.startswith(VALUE)]
    facts += [values[rows] for name, values in records.items() if name.startswith(CATEGORY)]
    among_tied = np.lexsort([records["timed"][rows], records["local"][rows], *reversed(facts)])
    order[tied] = rows[among_tied]
    repeated = np.logical_and.reduce([fact[among_tied][1:] == fact[among_tied][:-1] for fact in facts])
    return np.delete(order, tied[1:][repeated])
