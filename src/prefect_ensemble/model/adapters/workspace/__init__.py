"""The folder in which a program or a BMI model runs, and what goes into it."""
