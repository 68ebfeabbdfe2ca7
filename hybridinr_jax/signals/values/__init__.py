"""Measured numbers, such as colours and ranges, each predicted from earlier rows nearby."""
