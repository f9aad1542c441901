"""Clusters whose log is in a real etcd."""
