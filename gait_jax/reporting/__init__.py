"""Tables, plots and the HTML reports."""
