"""The ``workbench`` command. Its subcommands and options are public; these modules are not."""
