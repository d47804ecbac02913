"""Opens the tour, whichever of Jupyter's commands starts the session."""

c = get_config()  # noqa: F821
for app in (c.ServerApp, c.LabApp, c.JupyterNotebookApp):
    app.default_url = "/lab/tree/notebooks/01_tour.ipynb"
