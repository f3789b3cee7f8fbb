package redact

import "bytes"

// urlEnd holds the characters that end a URL in running text.
const urlEnd = " \t\r\n\"<>"

var urlStart = []byte("://")

// urlSpans finds the passwords and queries of the URLs in text.
func urlSpans(text []byte) []span {
	var found []span
	for at := 0; ; {
		i := bytes.Index(text[at:], urlStart)
		if i < 0 {
			return found
		}
		at += i + len(urlStart)
		word := text[at:]
		if end := bytes.IndexAny(word, urlEnd); end >= 0 {
			word = word[:end]
		}
		base, query, _ := bytes.Cut(word, []byte("?"))
		// One word may hold several URLs, as a list of proxies does.
		offset := at
		for part := range bytes.SplitSeq(base, urlStart) {
			authority, _, _ := bytes.Cut(part, []byte("/"))
			colon := bytes.IndexByte(authority, ':')
			sign := bytes.LastIndexByte(authority, '@')
			if colon >= 0 && colon+1 < sign {
				found = append(found, span{offset + colon + 1, offset + sign})
			}
			offset += len(part) + len(urlStart)
		}
		// Punctuation belongs to the sentence, and a backslash to the quote after it.
		query = bytes.TrimRight(query, `.,:;)'\`)
		if len(query) > 0 {
			start := at + len(base) + 1
			found = append(found, span{start, start + len(query)})
		}
		at += len(word)
	}
}
