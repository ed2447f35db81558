"""System samples: series, their figures and the heatmap."""
