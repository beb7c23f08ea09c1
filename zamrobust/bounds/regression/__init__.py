"""Old paths, until their last users have moved."""
