"""Values as they are stored, compared and shown."""
