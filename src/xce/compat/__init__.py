"""The commands of other schedulers. Each dialect is tables of options and formats over the native client."""
