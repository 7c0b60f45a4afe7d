"""Rules as data. One tree has three readers: `shapes` checks it, `evaluation` runs it, and `sentences` says it."""
