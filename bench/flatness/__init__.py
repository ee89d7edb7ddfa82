"""Sweeps that look for steps in time which the work does not explain."""
