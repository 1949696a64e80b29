"""Output formats: JSON, CSV, XLSX, PNG, TIFF, NIfTI, DICOM SEG and SR, and the HTML report."""
