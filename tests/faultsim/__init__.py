"""A whole cluster of production cores on a simulated clock, network and disk. One seed decides everything."""
