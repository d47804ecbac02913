"""The ``workbench`` command. Its words and options are public; these modules are not."""
