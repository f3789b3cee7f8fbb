# Bakes nodeboot into an Amazon Linux 2023 AMI:
#   make package
#   packer init packaging
#   packer build -var region=us-east-1 -var rpm="$(ls dist/nodeboot-0*.x86_64.rpm)" packaging

packer {
  required_plugins {
    amazon = { source = "github.com/hashicorp/amazon", version = ">= 1.2.0" }
  }
}

variable "region" { type = string }
variable "rpm" { type = string }

variable "source_ami" {
  description = "The name of one of Amazon's AMIs. The latest that matches is used."
  default     = "al2023-ami-2023.*-x86_64"
}

variable "policy" {
  description = "The path of a policy to bake in, as nodebootctl policy prints it."
  default     = ""
}

variable "ignore_user_data" {
  description = "With a policy: keep cloud-init from running user data, which no signature covers."
  default     = true
}

source "amazon-ebs" "node" {
  region        = var.region
  instance_type = "t3.small"
  ssh_username  = "ec2-user"
  ami_name      = "nodeboot-${formatdate("YYYYMMDD-hhmmss", timestamp())}"
  imds_support  = "v2.0"

  ssh_clear_authorized_keys = true

  source_ami_filter {
    filters     = { name = var.source_ami }
    owners      = ["amazon"]
    most_recent = true
  }
}

build {
  sources = ["source.amazon-ebs.node"]

  provisioner "file" {
    source      = var.rpm
    destination = "/tmp/nodeboot.rpm"
  }

  provisioner "shell" {
    script          = "${path.root}/image/install.sh"
    execute_command = "sudo sh {{ .Path }} /tmp/nodeboot.rpm"
  }

  dynamic "provisioner" {
    for_each = compact([var.policy])
    labels   = ["file"]
    content {
      source      = var.policy
      destination = "/tmp/policy.yaml"
    }
  }

  dynamic "provisioner" {
    for_each = compact([var.policy])
    labels   = ["shell"]
    content {
      script          = "${path.root}/image/policy.sh"
      execute_command = "sudo sh {{ .Path }} /tmp/policy.yaml ${var.ignore_user_data ? "ignore-user-data" : ""}"
    }
  }

  # Install here what every node needs, and put shared config into /etc/nodeboot/config.d.

  provisioner "shell" {
    script          = "${path.root}/image/seal.sh"
    execute_command = "sudo sh {{ .Path }}"
  }
}
