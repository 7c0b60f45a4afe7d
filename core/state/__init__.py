"""An agent's definition, and a run's state as the fold of its journal."""
