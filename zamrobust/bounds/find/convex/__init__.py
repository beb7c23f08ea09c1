"""Finders of certificates for likelihood models and Huber regression."""
