"""Least squares on a small triangular factor: QR, ranks and projections."""
