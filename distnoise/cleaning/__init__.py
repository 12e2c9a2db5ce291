"""`apply`: write the input again with a scan's verdicts and a reviewer's decisions carried out."""
