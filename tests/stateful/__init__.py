"""Random histories of a refund desk, judged by what its bank, its staff and its customers saw.

A seed fixes a setup and a series of moves. The moves give commands through the documented API, and note in the world
what each person said and was shown. The promises read the world, and never the runtime's own state.
"""
