"""Puts records in the one order that signals are computed in, with each record once."""

import numpy as np

from mhrisk.arrays import DAY, Flags, Integers, person_day_key
from mhrisk.study.stream_rules import CATEGORY, VALUE, Records


def take(records: Records, rows: Integers | Flags) -> Records:
    return {name: values[rows] for name, values in records.items()}


def in_order_once(records: Records) -> Records:
    """Sorted by person, local date, instant and values, so no sum depends on the order of the user's rows."""
    person, instant = records["person"], records["instant"]
    if not ((instant[1:] > instant[:-1]) & (person[1:] == person[:-1]) | (person[1:] > person[:-1])).all():
        records = take(records, _distinct_rows(records, np.lexsort((instant, person))))
    day = records["local"] // DAY
    key = person_day_key(records["person"], day)
    records = records | {"day": day, "key": key}
    # A traveller's dates can run backwards while their instants run on.
    return take(records, np.argsort(key, kind="stable")) if (key[1:] < key[:-1]).any() else records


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
