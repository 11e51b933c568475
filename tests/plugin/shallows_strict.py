"""A backend that allows only what the array API standard does, away from its default device."""

import array_api_strict as xp

from shallows import Backend


def load():
    # On a GPU, indexing by a mask and shapes that depend on data both wait for the device.
    xp.set_array_api_strict_flags(boolean_indexing=False, data_dependent_shapes=False)
    return Backend("array_api_strict", xp, type(xp.empty(0)), xp.Device("device1"))


def load_no_float64():
    """The same on a device that refuses float64, as Apple's GPUs do."""
    return Backend("no_float64", xp, load().array_type, xp.Device("no_float64"))
