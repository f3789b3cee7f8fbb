package userdata

import (
	"bytes"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v4"
)

// This file reads the containers of cloud-init other than MIME.

// maxArchive spares the YAML parser what no cloud would take as user data.
const maxArchive = 1 << 20

// member is an item of a #cloud-config-archive. One that is a string is only its content.
type member struct{ contentType, content string }

// archiveMembers is not ok for anything but a well-formed archive.
func archiveMembers(part Part, data []byte) (members []member, ok bool) {
	isArchive := part.ContentType == "text/cloud-config-archive" ||
		bytes.HasPrefix(bytes.TrimLeft(data, " \t\r\n"), []byte("#cloud-config-archive"))
	var document yaml.Node
	if !isArchive || len(data) > maxArchive || yaml.Unmarshal(data, &document) != nil || len(document.Content) == 0 {
		return nil, false
	}
	items := document.Content[0]
	for _, item := range items.Content {
		m := member{content: item.Value}
		for i := 0; item.Kind == yaml.MappingNode && i < len(item.Content); i += 2 {
			switch value := item.Content[i+1].Value; item.Content[i].Value {
			case "type":
				m.contentType = value
			case "content":
				m.content = value
			}
		}
		members = append(members, m)
	}
	return members, items.Kind == yaml.SequenceNode
}

func (w *walker) archive(part Part, members []member, depth int) {
	if depth > maxDepth {
		w.fail(part, fmt.Errorf("archives are nested deeper than the limit of %d", maxDepth))
		return
	}
	for i, m := range members {
		child, ok := w.child(part, i)
		if !ok {
			return
		}
		child.ContentType = m.contentType
		if child.ContentType == "" && !strings.HasPrefix(m.content, "#") {
			child.ContentType = "text/cloud-config" // as cloud-init takes it
		}
		w.content(child, []byte(m.content), depth)
	}
}

// IncludedURLs returns the lines of a part that is an #include or an #include-once list, and none for any other.
func (p Part) IncludedURLs() []string {
	hasType := strings.HasPrefix(p.ContentType, "text/x-include-")
	hasMarker := strings.HasPrefix(strings.TrimSpace(p.Text), "#include")
	if !hasType && !hasMarker {
		return nil
	}
	var urls []string
	for line := range strings.Lines(p.Text) {
		line = strings.TrimPrefix(strings.TrimPrefix(strings.TrimSpace(line), "#include-once"), "#include")
		if line = strings.TrimSpace(line); line != "" && line[0] != '#' {
			urls = append(urls, line)
		}
	}
	return urls
}
