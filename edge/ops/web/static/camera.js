import { find, fromTemplate, repeat, request, say } from "./common.js";
import { Zones } from "./zones.js";

const PICTURE_PAUSE_MS = 120;
const NOTICES = { starting: "Starting", ended: "The video has ended" };

export class CameraView {
  constructor(name) {
    this.node = fromTemplate("camera");
    this.query = `?${new URLSearchParams({ camera: name })}`;
    this.canvas = find("canvas", this.node);
    this.canvas.ariaLabel = `Live view of ${name}`;
    find("h2", this.node).textContent = name;

    const zones = new Zones(this.node, `api/zones${this.query}`);
    const shown = () => this.node.isConnected;
    repeat(() => this.refreshPicture(), PICTURE_PAUSE_MS, shown);
    repeat(() => zones.refresh(), 5000, shown);
  }

  update({ room, state, problem, fps }) {
    say(find(".room", this.node), room);
    find(".rate", this.node).textContent = state === "ok" ? `· ${fps.toFixed(1)} FPS` : "";
    say(find(".notice", this.node), problem || NOTICES[state]);
    this.node.dataset.state = state;
  }

  async refreshPicture() {
    try {
      const reply = await request(`api/picture${this.query}`);
      const picture = await createImageBitmap(await reply.blob());
      Object.assign(this.canvas, { width: picture.width, height: picture.height });
      this.canvas.getContext("2d").drawImage(picture, 0, 0);
      this.node.style.setProperty("--aspect", picture.width / picture.height);
      picture.close();
    } catch (error) {
      this.canvas.width += 0; // blanks it: an old picture would pass for a live one
      throw error;
    }
  }
}
