"""What is made of finished results: pictures, scores and exports."""
