package config

import "time"

// Services are started after preinstall and before the join.
type Services struct {
	Units   []Unit  `key:"units" doc:"systemd units to enable and start, in order."`
	Images  []Image `key:"images" doc:"Container images to pull while the node joins."`
	Runtime string  `key:"runtime" oneof:"containerd docker" doc:"Who gets the images. Default: Docker where it is installed and the join is not kubeadm or eks."`
}

// Image is a container image.
type Image struct {
	Definition
	Image    string        `key:"image,required,short" doc:"Its name."`
	Username string        `key:"username" doc:"For a registry that needs credentials."`
	Password Text          `key:"password" doc:"Best as $(secret.NAME)."`
	Required bool          `key:"required" doc:"A failed pull fails the node. By default it is a warning."`
	Timeout  time.Duration `key:"timeout" doc:"Ends the pull. Default: 10m."`
}

var imageName = lazyRegexp(`^(\w[\w.:/@-]*)?$`)

func (i *Image) check(at place) {
	at.only("username", "password")
	if at.only("password", "username"); !imageName().MatchString(i.Image) {
		at.fail("image", "%.80q is not the name of an image", i.Image)
	}
}
