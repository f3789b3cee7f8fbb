package config

import "time"

// Services are started after preinstall and before the join.
type Services struct {
	Units   []Unit  `key:"units" doc:"systemd units to enable and start, in order."`
	Images  []Image `key:"images" doc:"Container images to pull while the node joins."`
	Runtime string  `key:"runtime" oneof:"containerd docker" doc:"The runtime that pulls the images. Default: Docker where it is installed and the join is not kubeadm or eks."`
}

// Image is a container image.
type Image struct {
	Definition
	Conditional
	Image    string        `key:"image,required,short" doc:"Its name."`
	Username string        `key:"username" doc:"For a registry that needs credentials."`
	Password Text          `key:"password" doc:"The password for username. Prefer $(secret.NAME) to a literal."`
	Required bool          `key:"required" doc:"Fail the bootstrap if the pull fails. By default, that is only a warning."`
	Timeout  time.Duration `key:"timeout" doc:"The time limit of the pull. Default: 10m."`
}

var imageName = lazyRegexp(`^(\w[\w.:/@-]*)?$`)

func (i *Image) check(at place) {
	at.only("username", "password")
	at.only("password", "username")
	if !imageName().MatchString(i.Image) {
		at.fail("image", "%.80q is not a valid image name", i.Image)
	}
}
