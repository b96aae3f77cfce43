"""Where calls come in: methods, rights and admission."""
