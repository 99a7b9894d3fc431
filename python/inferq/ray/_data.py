"""A stage for Ray Data."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .._recipe import Recipe, Source
from ..errors import InvalidArgumentError
from ._actor import load_in_actor, make_recipe

if TYPE_CHECKING:
    from ray.data import Dataset

Column = NDArray[Any]

# Workers run dry at the end of each batch, so it holds many requests for each.
_REQUESTS_PER_CPU = 64


def map_rows(
    dataset: "Dataset",
    source: Source,
    *,
    device: str = "cpu",
    precision: str | None = None,
    weights: Source | None = None,
    num_cpus: float = 1,
    rows_per_request: int = 1,
    keep_inputs: bool = False,
    **options: Any,
) -> "Dataset":
    """Feeds each input from the column of its name, and adds a column for each output.

    Each actor loads the model once and runs it on `num_cpus` workers. The rows of a request make
    the first axis of every input and output. `options` go to `Dataset.map_batches`.
    """
    if rows_per_request < 1:
        raise InvalidArgumentError(f"rows_per_request is {rows_per_request}; give 1 or more")
    options.setdefault("batch_size", _REQUESTS_PER_CPU * max(int(num_cpus), 1) * rows_per_request)
    recipe = make_recipe(source, device, precision, weights)
    return dataset.map_batches(
        Inference,
        fn_constructor_args=(recipe, rows_per_request, keep_inputs),
        num_cpus=num_cpus,
        batch_format="numpy",
        udf_modifying_row_count=False,
        **options,
    )


class Inference:
    """It keeps nothing between batches, so Ray may run a lost one again anywhere."""

    def __init__(self, recipe: Recipe, rows_per_request: int, keep_inputs: bool) -> None:
        self._model = load_in_actor(recipe)
        self._step = rows_per_request
        self._keep_inputs = keep_inputs

    def __call__(self, batch: Mapping[str, Column]) -> dict[str, Column]:
        inputs = self._find_inputs(batch)
        columns = {n: c for n, c in batch.items() if self._keep_inputs or n not in inputs}
        count = len(next(iter(batch.values())))
        starts = range(0, count, self._step)
        feeds = (
            {name: _gather(name, column[at : at + self._step]) for name, column in inputs.items()}
            for at in starts
        )
        results = list(self._model.map(feeds, share_inputs=True))
        sizes = [min(self._step, count - at) for at in starts]
        for index, port in enumerate(self._model.outputs):
            if port.name in columns:
                raise InvalidArgumentError(
                    f"the output {port.name!r} would replace a column; drop or rename that first"
                )
            columns[port.name] = _join(port.name, [outputs[index] for outputs in results], sizes)
        return columns

    def _find_inputs(self, batch: Mapping[str, Column]) -> dict[str, Column]:
        inputs = {}
        for port in self._model.inputs:
            name = next((name for name in port.names if name in batch), None)
            if name is not None:
                inputs[name] = batch[name]
            elif not port.type.startswith("optional"):
                raise InvalidArgumentError(
                    f"no column is named as the input {port.name!r}; there are {list(batch)}"
                )
        return inputs


def _gather(name: str, rows: Column) -> Column:
    """Ray gives a column whose rows differ in shape as an array of arrays."""
    if rows.dtype != object or not isinstance(rows[0], np.ndarray):
        return rows
    if len({row.shape for row in rows}) > 1:
        raise InvalidArgumentError(
            f"the rows of {name!r} differ in shape; pad them, or use rows_per_request=1"
        )
    return np.stack(list(rows))


def _join(name: str, parts: Sequence[Any], sizes: Sequence[int]) -> Column:
    for part, size in zip(parts, sizes, strict=True):
        shape = part.shape if isinstance(part, np.ndarray) else (len(part or ()),)
        if shape[:1] != (size,):
            raise InvalidArgumentError(
                f"the output {name!r} is {list(shape)}, but its first axis must be the rows of a "
                f"request, here {size}"
            )
    are_arrays = all(isinstance(part, np.ndarray) for part in parts)
    if are_arrays and len({part.shape[1:] for part in parts}) == 1:
        return np.concatenate(parts)
    return np.fromiter((row for part in parts for row in part), object, sum(sizes))
