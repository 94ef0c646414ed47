"""
Everything that patches Salt or relies on a part of it that is not public API.

Each module says why it must. Its tests, in ``tests/unit/core/runtime/salt_internals``, run on every
supported Salt and fail when Salt changes what the module relies on.
"""
