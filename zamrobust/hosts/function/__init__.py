"""The adapter for any estimator that a function of the frame can run again."""
