"""What-ifs and reports of use."""
