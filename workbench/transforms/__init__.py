"""The transforms as users call them: on trees of arrays, with their arguments checked."""
