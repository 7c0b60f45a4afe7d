"""Plans, as an extension: the model writes steps, and each becomes a call once its inputs are ready."""
