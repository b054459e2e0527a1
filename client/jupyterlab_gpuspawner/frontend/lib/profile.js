// One profile in the Change GPU dialog, with what the hub's form says of it.
import { blocks, element } from "./dom.js";
import { localTimes } from "./text.js";

const OTHER = "unlisted-choice";
let count = 0;

function badge({ state, free, total }) {
  if (state === "unknown") return "Availability unknown";
  if (state === "new node") return "Starts a new node";
  if (state === "none") return total ? "None usable" : "None in this cluster";
  return state ? `${total ? `${free} of ${total}` : "None"} free` : "";
}

// An admin's profile_list may hold HTML. A parsed document runs no script and loads nothing.
function plain(profile, text) {
  return profile.inherited && text
    ? new DOMParser().parseFromString(text, "text/html").body.textContent
    : text;
}

function hardware({ types, display_name: title }) {
  const names = [...new Set(types.map((type) => type.name))];
  if (names.length !== 1) return names.length > 0 && `One of: ${names.join(", ")}.`;
  const [{ name, sharing_text: sharing, cards }] = types;
  const what = name === title ? sharing[0].toUpperCase() + sharing.slice(1) : `${name}, ${sharing}`;
  return `${what}.${cards === "1" ? "" : ` Counts as ${cards} of a GPU.`}`;
}

// [spawn option, label, items, the field that holds an item's value, the field that names it, other]
function menusOf({ counts, sizes = [], images, typed_image: typed, options, accounts = [] }) {
  const otherImage = typed && {
    display_name: `Your own image, matching ${typed.patterns.join(" or ")}`,
    display_name_in_choices: "Other…",
    isOption: true, // its text is the option's own value
  };
  return [
    ["gpus", "GPUs", counts, "gpus", "gpus"],
    ["size", "Size", sizes, "name", "display_name"],
    ["image", "Image", images, "name", "display_name", otherImage],
    ...options.map((one) => [one.name, one.display_name, one.choices, "key", "display_name", one.other]),
    ["account", "Account", accounts.length > 1 ? accounts : [], "name", "name"],
  ];
}

export class Profile {
  #chosen; // spawn options, which outlast each refresh
  #drawn;
  #radio;
  #id = `gpuspawner-profile-${++count}`;

  constructor(chosen, onchange) {
    this.#chosen = chosen;
    this.#radio = element("input", { type: "radio", name: "gpuspawner-profile", onchange });
    this.#radio.setAttribute("aria-describedby", this.#id);
    this.title = element("strong", {});
    this.badge = element("span", {});
    this.about = element("div", { id: this.#id });
    this.menus = element("div", { className: "gpuspawner-menus" });
    const heading = element("label", {}, this.#radio, this.title, this.badge);
    this.node = element("div", { className: "gpuspawner-profile" }, heading, this.about, this.menus);
    for (const type of ["click", "input"]) {
      this.node.addEventListener(type, () => {
        if (this.#radio.disabled) return;
        this.#radio.checked = true;
        this.#describe();
        onchange();
      });
    }
  }

  get isChosen() {
    return this.#radio.checked && !this.#radio.disabled;
  }

  get hasGpu() {
    return this.profile.state !== null;
  }

  get waits() {
    return this.#verdict.waits;
  }

  get options() {
    const options = { profile: this.profile.slug };
    for (const [name, , items, key, , other] of menusOf(this.profile)) {
      const item = this.#item(name, items, key, other);
      if (item) options[name] = item[key];
      else if (other) {
        const typed = `${name}--${OTHER}`;
        options[other.isOption ? name : typed] = this.#chosen[typed]?.trim() ?? "";
      }
    }
    return options;
  }

  draw(profile, isPresent) {
    if (!this.profile && profile.typed_image?.value) {
      Object.assign(this.#chosen, { image: OTHER, [`image--${OTHER}`]: profile.typed_image.value });
    }
    this.profile = profile;
    this.#radio.disabled = !profile.available;
    this.title.textContent = plain(profile, profile.display_name) + (isPresent ? " (yours now)" : "");
    this.badge.textContent = badge(profile);
    this.#describe();
    // Drawing a menu again would close it under the pointer.
    const menus = profile.available ? menusOf(profile) : [];
    if (JSON.stringify(menus) === this.#drawn || this.menus.contains(document.activeElement)) return;
    this.#drawn = JSON.stringify(menus);
    this.menus.replaceChildren(...menus.flatMap((menu) => this.#menu(...menu)));
  }

  #item(name, items, key, other) {
    if (other && this.#chosen[name] === OTHER) return null;
    const chosen = items.find((item) => String(item[key]) === String(this.#chosen[name]));
    return chosen ?? items.find((item) => item.selected) ?? items[0];
  }

  // The least hopeful of what the hub says about the profile and about each choice.
  get #verdict() {
    const items = menusOf(this.profile).map(([name, , all, key, , other]) =>
      this.#item(name, all, key, other),
    );
    const verdicts = [...items.filter(Boolean), this.profile];
    const worst = (test) => verdicts.find(test);
    return (
      worst((one) => !one.available) ?? worst((one) => one.waits) ?? worst((one) => one.terms) ?? verdicts[0]
    );
  }

  #describe() {
    const { profile } = this;
    const { available, waits, reason, terms } = profile.available ? this.#verdict : profile;
    const ahead =
      profile.line && `${profile.line} ${profile.line === 1 ? "request is" : "requests are"} in line.`;
    // The hub gives it for the fewest GPUs.
    const size = this.options.gpus > profile.counts[0]?.gpus ? null : profile.size;
    const lines = [
      plain(profile, profile.description),
      [hardware(profile), size && `${size}.`].filter(Boolean).join(" "),
      profile.price && `${profile.price.text}.`,
      profile.time_terms,
      profile.new_node,
      profile.spot && "Runs on a spot node, so it may be interrupted at any time; save your work often.",
      waits ? `${reason} ${ahead || "You would wait in line."}` : reason,
      available && !waits && !profile.new_node && profile.state !== "unknown" && "Starts now.",
      terms,
      available && this.#radio.checked && profile.idle_terms,
    ];
    const texts = lines.filter(Boolean).map(localTimes);
    if (this.about.textContent !== texts.join("")) this.about.replaceChildren(...blocks(texts));
  }

  #menu(name, label, items, key, text, other) {
    const chosen = this.#item(name, items, key, other);
    const typed = `${name}--${OTHER}`;
    const input = element("input", {
      value: this.#chosen[typed] ?? "",
      title: other?.validation_message ?? "",
    });
    const box = element("label", { hidden: Boolean(chosen) }, other?.display_name ?? label, input);
    input.oninput = () => (this.#chosen[typed] = input.value);
    const choices = items.map((item) => {
      const properties = { value: item[key], disabled: !item.available, selected: item === chosen };
      return element("option", properties, `${item[text]}${item.brief ? ` (${item.brief})` : ""}`);
    });
    if (other)
      choices.push(element("option", { value: OTHER, selected: !chosen }, other.display_name_in_choices));
    const select = element("select", {}, ...choices);
    select.oninput = () => {
      this.#chosen[name] = select.value;
      box.hidden = select.value !== OTHER;
    };
    return [choices.length > 1 && element("label", {}, label, select), other && box].filter(Boolean);
  }
}
